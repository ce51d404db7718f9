FROM python:3.14-slim

# Empty for serving on a CPU; otherwise "[train]", "[cuda]" or "[train,cuda]".
ARG EXTRAS=""

RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS}" \
    && useradd --uid 10001 --create-home hyperset \
    && install -d -o hyperset -m 700 /keys

# On a GPU, torch would otherwise compile kernels with Triton, and this image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1

USER 10001
WORKDIR /home/hyperset
EXPOSE 8000
ENTRYPOINT ["hyperset"]
CMD ["serve", "--host", "0.0.0.0"]
