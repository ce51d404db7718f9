"""Settings from HYPERSET_* environment variables, or from secret files with the same names."""

import os
from pathlib import Path

from platformdirs import user_data_path
from pydantic import ByteSize, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from hyperset_core.errors import InputError
from hyperset_core.options import Device


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="HYPERSET_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: user_data_path("hyperset", appauthor=False))
    database_url: SecretStr | None = None
    device: Device = Device.AUTO
    api_key: SecretStr | None = None
    admin_key: SecretStr | None = None
    model_memory: ByteSize = ByteSize(8 * 2**30)  # limit on the loaded bundles of one worker
    access_log: bool = False
    text_encoder: str = "auto"  # the sentence encoder that training uses

    @property
    def has_keys(self) -> bool:
        """Whether an API key or an admin key is configured."""
        return bool(self.api_key or self.admin_key)

    @property
    def cache_directory(self) -> Path:
        """The directory into which bundles are unpacked."""
        return self.home.expanduser() / "cache"


def load_settings() -> Settings:
    """Return the settings from the environment and from the directory named by HYPERSET_SECRETS.

    Raises `InputError` that names the first invalid variable.
    """
    try:
        secrets_directory = os.environ.get("HYPERSET_SECRETS") or None
        if secrets_directory and not Path(secrets_directory).is_dir():
            raise InputError(f"HYPERSET_SECRETS: {secrets_directory} is not a directory.")
        return Settings(_secrets_dir=secrets_directory)  # type: ignore[call-arg]
    except ValidationError as error:
        first_error = error.errors()[0]
        variable_name = f"HYPERSET_{str(first_error['loc'][0]).upper()}"
        raise InputError(f"{variable_name}: {first_error['msg']}.") from None
