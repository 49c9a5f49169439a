"""What a URL names, and how to show it without its secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

_LINK_END = re.compile(r"::(?=[a-zA-Z][\w+.-]*(?:://|::))")
_CACHES = ("blockcache", "cached", "filecache", "simplecache")

# A password runs to the last @, since people leave both it and the user's name unescaped.
_PASSWORD = re.compile(r"://(?:[^/:\[]*(:.+)@|(?<=http://)([^/]+@)|(?<=https://)([^/]+@))", re.S)
_QUERY = re.compile(r"(\?.+)", re.S)
_SECRET_OPTION = re.compile("pass|secret|token|account_key|connection_string|authorization", re.I)


def links_of(url: str) -> list[str]:
    """Split a chain such as "zip::s3://bucket/a.zip"."""
    return _LINK_END.split(url)


def scheme_of(link: str) -> str:
    return link.partition("://")[0]


def without_caches(url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the URL and the options of what lies behind fsspec's caches.

    Those answer for files that have since come or gone, drop the condition from a write, and leave
    copies in the temporary folder.
    """
    links, options = links_of(url), dict(options)
    while scheme_of(links[0]) in _CACHES:
        own = {**options, **options.get(scheme_of(links[0]), {})}
        path = links.pop(0).partition("://")[2]
        links = links or [f"{own.get('target_protocol', 'file')}://{path}"]
        theirs = {scheme: options[scheme] for scheme in map(scheme_of, links) if scheme in options}
        options = {**(own.get("target_options") or {}), **theirs}
    if len(links) == 1:
        options |= options.pop(scheme_of(links[0]), {})
    return "::".join(links), options


class Secrets:
    """The passwords, tokens and signatures in a URL and its options."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        shown, secrets = [], list(_secret_options(options))
        for link in links_of(url):
            spans = [
                match.span(match.lastindex or 0)
                for pattern in (_PASSWORD, _QUERY)
                if (match := pattern.search(link))
            ]
            hidden = {at for span in spans for at in range(*span)}
            shown.append("".join(each for at, each in enumerate(link) if at not in hidden))
            secrets += (link[start:end].strip(":?@") for start, end in spans)
        self.shown_url = _printable("::".join(shown).rstrip("/"))

        # Libraries quote a secret in other spellings, and the piece that they took for a port.
        spellings = {
            each
            for secret in secrets
            for each in (secret, unquote(secret), quote(os.fsencode(secret)), repr(secret)[1:-1])
        }
        pieces = {piece for each in spellings for piece in re.split(r"[/?#@:&\[\]]", each)}
        patterns = [
            re.escape(each) if len(each) > 5 else rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in sorted((spellings | pieces) - {""}, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(patterns) or "(?!)", re.I)

    def hidden_in(self, text: str) -> str:
        """Make a library's message safe to print."""
        return _printable(self._pattern.sub("***", text))


def _secret_options(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_options(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
