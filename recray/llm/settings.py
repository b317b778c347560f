"""Settings of the LLM."""

import os
import re
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_serializer, field_validator, model_validator

from recray.base.settings import Settings
from recray.llm.redaction import without_secrets

# Capitals in short words, as variables are named and keys are not.
_USUAL_VARIABLE = re.compile(r"_*[A-Z]{1,15}\d{0,4}(_+[A-Z0-9]{1,15})*")


class LlmSettings(Settings):
    """The `llm.*` keys, which docs/settings.md describes. Dumped, they hold no secret."""

    model_config = ConfigDict(hide_input_in_errors=True)

    engine: Literal["auto", "vllm", "server", "embedded", "none"] = "auto"
    model: str | None = None
    url: list[str] = Field(default_factory=list)
    key_env: str = "RECRAY_API_KEY"
    domain: str = "items"
    audition: bool = True
    verdict_seeds: int = Field(3, ge=1)
    context: int | None = Field(None, ge=64)
    max_requests: int | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, ge=0)
    concurrency: int = Field(64, ge=1)
    timeout: float = Field(600, gt=0)
    retries: int = Field(5, ge=0)
    replicas: int | None = Field(None, ge=1)
    tensor_parallel: int = Field(1, ge=1)
    command: list[str] = Field(default_factory=list)
    arguments: list[str] = Field(default_factory=list)
    start_timeout: float = Field(1800, gt=0)

    @field_validator("url", mode="before")
    @classmethod
    def _addresses(cls, given: Any) -> list[str]:
        listed = given.split(",") if isinstance(given, str) else given or []
        urls = [str(url).strip().rstrip("/") for url in listed]
        for parts in map(urlsplit, urls):
            if parts.username or parts.password or parts.query:
                raise ValueError("a URL may hold no key; put that in the environment variable that llm.key_env names")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
        return [url if urlsplit(url).path else f"{url}/v1" for url in urls]

    @field_validator("key_env")
    @classmethod
    def _names_a_variable(cls, name: str) -> str:
        if not (_USUAL_VARIABLE.fullmatch(name) or name in os.environ):
            raise ValueError("expected the name of an environment variable, such as OPENAI_API_KEY, and not the key")
        return name

    @field_serializer("command", "arguments")
    def _no_secrets(self, words: list[str]) -> list[str]:
        return without_secrets(words)

    @model_validator(mode="after")
    def _server_has_url(self) -> "LlmSettings":
        if self.engine == "server" and not self.url:
            raise ValueError("llm.engine=server needs llm.url")
        return self
