"""Command-line options in the project's style: each also reads GPUHPA_<FLAG>."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import typer

from gpuhpa_common.durations import parse_duration

T = TypeVar("T")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """Reads HOST:PORT, [V6]:PORT, or :PORT, whose empty host means every interface."""
    host, colon, port = text.strip().rpartition(":")
    if not colon or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT; write it like 127.0.0.1:9400 or :9400")
    return Address(host.strip("[]"), int(port))


def option(flag: str, *aliases: str, **settings: Any) -> Any:
    """For use inside Annotated[...]."""
    variable = "GPUHPA_" + flag.removeprefix("--").upper().replace("-", "_")
    return typer.Option(flag, *aliases, envvar=variable, **settings)


def parsed_option(flag: str, parse: Callable[[str], T], **settings: Any) -> Any:
    """An option whose text `parse` converts; its ValueError becomes the usage error."""

    def convert(value: str | T) -> T:
        try:
            # Typer passes defaults through the parser too.
            return parse(value) if isinstance(value, str) else value
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return option(flag, parser=convert, **settings)


def duration_option(flag: str, **settings: Any) -> Any:
    return parsed_option(flag, parse_duration, metavar="DURATION", **settings)


def address_option(flag: str, **settings: Any) -> Any:
    return parsed_option(flag, parse_address, metavar="HOST:PORT", **settings)
