"""What must not go to a web search, and which results may come back."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import urlsplit

from cragway.config.policy import Web

_PRIVATE = re.compile(
    r"[^\s@]@[^\s@.]+\.\w"  # An e-mail address.
    r"|\d(?:[ ().-]{0,2}\d){6}"  # Seven digits or more: a phone, card, account or id number.
    r"|[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]|[A-Z]{1,3}-?\d{5,}"  # National insurance, staff ids.
    r"|(?i:password|passwd|passcode|secret|token|api[ _-]?key|密码|口令|密钥)"
    r"\s*(?:[:=]|是(?![什多啥否]))"
    r"|(?i:password|passcode|secret|token|key|pin)(?: is)? +\S{0,40}\d"
    r"|-----BEGIN |AKIA[A-Z0-9]{12}|\b(?:sk|pk|rk|ghp|gho|glpat|xox[a-z])[-_][\w-]{6}|://[^\s/@]+@"
    # A long run of letters and digits, as in most tokens.
    r"|(?<![\w+/=-])(?=[A-Za-z_+/=-]*\d)(?=[\d_+/=-]*[A-Za-z])[A-Za-z0-9_+/=]{20}",
    re.ASCII,
)
_DATES = re.compile(r"(?<![\d-])(?:19|20)\d\d(?:[-.]\d\d?[-.]\d\d?|-(?:19|20)\d\d)(?![\d-])")


def _normal(text: str) -> str:
    """Full-width forms, invisible characters and odd dashes would slip past the patterns."""
    text = re.sub("[\u2010-\u2015]", "-", unicodedata.normalize("NFKC", text))
    return " ".join("".join(c for c in text if unicodedata.category(c) != "Cf").split())


def is_private(text: str, blocked_terms: Iterable[str]) -> bool:
    # YAML reads [机密，工资] as one term, which would block neither word.
    blocked_terms = [p for term in blocked_terms for p in re.split("[，、]", term) if p.strip()]
    text = _normal(text)
    squeezed = re.sub(r"[\s_-]", "", text.casefold())
    return bool(_PRIVATE.search(_DATES.sub("date", text))) or any(
        re.sub(r"[\s_-]", "", _normal(term).casefold()) in squeezed for term in blocked_terms
    )


def is_allowed(url: str, policies: Iterable[Web]) -> bool:
    """A domain covers its subdomains. Every policy must allow the address, and none deny it."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".").encode("idna").decode()
    except ValueError:
        return False
    # Browsers read backslashes, escapes and user names in a host otherwise than `urlsplit` does.
    if parts.scheme not in ("http", "https") or not host or re.search(r"[\\@%\s]", parts.netloc):
        return False

    def listed(domains: list[str]) -> bool:
        return any(f".{host}".endswith(f".{domain}") for domain in domains)

    return all(
        not listed(web.deny_domains) and (not web.allow_domains or listed(web.allow_domains))
        for web in policies
    )
