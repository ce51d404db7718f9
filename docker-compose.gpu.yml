# A GPU reservation stops a container on a host that has none, so it is kept apart:
#   docker-compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpu: &gpu
  environment:
    HYPERSET_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  api:
    <<: *gpu
    command: [serve, --host, 0.0.0.0, --port, "8000"] # one worker, so one copy on the GPU
    build:
      context: .
      args:
        EXTRAS: "[cuda]"

  trainer:
    <<: *gpu
    build:
      args:
        EXTRAS: "[train,cuda]"
