"""Settings of the LLM."""

from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from recray.base.settings import Settings


class LlmSettings(Settings):
    engine: Literal["auto", "vllm", "server", "embedded", "none"] = "auto"
    model: str | None = None
    url: list[str] = Field(default_factory=list)
    key_env: str = "RECRAY_API_KEY"
    domain: str = "items"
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
        urls = [str(url).strip().rstrip("/") for url in (given.split(",") if isinstance(given, str) else given or [])]
        for parts in map(urlsplit, urls):
            if parts.username or parts.password or parts.query:
                raise ValueError("a URL may hold no key; put that in the environment variable that llm.key_env names")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
        return [url if urlsplit(url).path else f"{url}/v1" for url in urls]

    @model_validator(mode="after")
    def _server_has_url(self) -> "LlmSettings":
        if self.engine == "server" and not self.url:
            raise ValueError("llm.engine=server needs llm.url")
        return self
