"""Finds and replaces credentials in URIs, free text and nested values. It uses only the standard library."""

import json
import os
import re
from contextlib import suppress
from typing import Any

REDACTED = "[hidden]"
MIN_VARIABLE_LENGTH = 16  # A shorter value, such as `postgres`, also occurs in text that is not secret.

_SECRET_SUFFIX = (
    r"(?:password|passwd|passphrase|_pwd|(?-i:\b[Pp]wd|_PASS)|secret(?:_value)?|token|authorization|cookie"
    r"|(?:secret|api|access|private|account|storage|license|encryption|signing)[-_.]?key|accesssignature)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_SUFFIX}$", re.IGNORECASE)
# With these suffixes, the value decides: compare KAGGLE_KEY with LABEL_KEY, or a credentials file with its content.
_AMBIGUOUS_SUFFIX = r"(?:key|credentials?|creds|auth|_pat)"
_AMBIGUOUS_NAME = re.compile(rf"{_AMBIGUOUS_SUFFIX}$", re.IGNORECASE)
_CREDENTIALS_NAME = re.compile(r"(?:credentials?|creds)$", re.IGNORECASE)
_STORED_KEY_NAME = re.compile(r"(?:private|encryption|signing|service[-_.]?account)[-_.]?key$", re.IGNORECASE)
_SERVICE_KEY_NAME = re.compile(
    r"(?:anthropic|aws|azure|comet|gemini|hf|kaggle|openai|roboflow|wandb)[-_.]?key$", re.IGNORECASE
)
# A tokenizer's special tokens, references to Kubernetes secrets, and keys that identify data.
_PUBLIC_NAME = re.compile(
    r"(?:(?:\b|_)(?:bos|cls|end|eos|mask|max|oov|pad|sep|start|stop|unk)_token|(?:pull|tls|pipefit_s3)[-_]?secret"
    r"|(?:cache|column|feature|idempotency|image|input|kms|label|object|output|partition|prediction|primary|public"
    r"|row|sort|split|target|toleration|topology|weight)[-_.]?key|application_credentials)$",
    re.IGNORECASE,
)
# Where a key is stored: a path, a bucket's URI, or the resource name of a KMS key.
_KEY_LOCATION = re.compile(
    r"(?:/|\.\.?/|~/|\$\{?\w+\}?/|(?:gs|s3|minio|file)://|projects/|alias/|arn:aws[\w-]*:)[\w.:/ -]*"
    r"|[\w./-]+\.(?:json|pem|key|p12|ya?ml|txt|ini|cfg|toml)"
)
# Unlike words: 12 characters that mix letters and digits, or 24 of either, without a separator.
_GENERATED_VALUE = re.compile(r"(?=[a-z]{0,23}\d)(?=\d{0,23}[a-z])[a-z\d]{12}|[a-z\d]{24}", re.IGNORECASE)
# A flag, a reference to a variable, or a special token such as <pad> or [CLS].
_PUBLIC_VALUE = re.compile(r"|true|false|none|null|(?-i:\$[{(]?[A-Z0-9_]+[})]?)|[<\[]\S{1,20}[>\]]", re.IGNORECASE)

# A password may contain unescaped `/` and `@`, so each match extends to the last `@` of the URI.
_UP_TO_LAST_AT = r'[^\s"]{0,2048}(?=@)'
_URI_CREDENTIALS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A bucket has no user and no port. pathlib reduces `//` to `/`.
        rf'(\b(?:gs|s3|minio|pvc)://?)(?=[^\s"/:@]*[:@]){_UP_TO_LAST_AT}',
        rf'(\w://|https?:/)[^\s"/:\[]{{0,256}}:(?!\d{{1,5}}[/?#,;]){_UP_TO_LAST_AT}',
        r"(https?://)[\w.~%-]{20,}(?=@)",  # A token as the user name.
        rf"""([?&](?:[\w.-]{{0,64}}(?:{_SECRET_SUFFIX}|signature|credential)|sig|key)=)[^\s"'&]+""",
    )
)
# NAME=VALUE, "NAME": "VALUE" with any depth of escaping, --NAME VALUE, and an HTTP header.
_ASSIGNMENT = re.compile(
    rf"""(?P<prefix>(?<![\w.-])(?P<name>[\w.-]{{0,128}}(?:{_SECRET_SUFFIX}|{_AMBIGUOUS_SUFFIX}))"""
    r"""(?P<operator>\\*["']?[ \t]*[=:][ \t]*|[ \t]+))"""
    r"""(?:(?P<quote>\\*["'])(?P<quoted>.*?)(?<!\\)(?P=quote)|(?P<bare>(?:(?:Bearer|Basic|Token) +)?[^\s"'\\]+))""",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*KEY-----|\Z)", re.DOTALL)


def is_secret(name: str, value: str) -> bool:
    """Whether `name` identifies a credential and `value` can be one."""
    if _PUBLIC_NAME.search(name) or _PUBLIC_VALUE.fullmatch(value):
        return False
    if _SECRET_NAME.search(name):  # An access key is never a location, and may start with `/`.
        return not (_STORED_KEY_NAME.search(name) and _KEY_LOCATION.fullmatch(value))
    if not _AMBIGUOUS_NAME.search(name) or _KEY_LOCATION.fullmatch(value):
        return False
    if _SERVICE_KEY_NAME.search(name):
        return True
    if _CREDENTIALS_NAME.search(name):  # An option may name a method or a Kubernetes secret, such as `google_default`.
        return name.isupper() or not re.fullmatch(r"[a-z_-]{1,32}", value)
    if name.lower() == "key":  # Usually a toleration's or a mapping's. In kaggle.json it has 32 digits.
        return bool(re.fullmatch(r"[A-Za-z\d]{32,}", value))
    return bool(_GENERATED_VALUE.search(value))


def redact_uri(uri: str) -> str:
    """For a single URI that is being rejected: replaces everything that could be its user information or query."""
    before, separator, after = uri.rpartition("@")
    if separator:
        scheme = "".join(re.findall(r"^\w+://", before))
        # If `?` precedes the `@`, the rest may be the end of a query.
        uri = f"{scheme}{REDACTED}" if "?" in before else f"{scheme}{REDACTED}@{after}"
    return re.sub(r"(?s)(?<=\?).+", REDACTED, uri)


def redact_uri_credentials(text: str) -> str:
    """Replaces the user information and the signed or secret query parameters of every URI in `text`."""
    for pattern in _URI_CREDENTIALS:
        text = pattern.sub(rf"\1{REDACTED}", text)
    return text


def redact_variable_values(text: str) -> str:
    """Replaces the value of every environment variable whose name identifies a credential."""
    for name, value in os.environ.items():
        if len(value) >= MIN_VARIABLE_LENGTH and value in text and is_secret(name, value):
            text = text.replace(value, REDACTED)
    return text


def redact_text(text: str) -> str:
    """Replaces every kind of credential that can be recognized in unstructured `text`."""
    text = redact_uri_credentials(redact_variable_values(_PRIVATE_KEY.sub(REDACTED, text)))
    parts, position = [], 0
    while match := _ASSIGNMENT.search(text, position):
        if _assigns_secret(match):
            quote = match["quote"] or ""
            parts.append(f"{text[position : match.end('prefix')]}{quote}{REDACTED}{quote}")
            position = match.end()
        else:  # The value may contain another assignment.
            parts.append(text[position : match.end("prefix")])
            position = match.end("prefix")
    return "".join(parts) + text[position:]


def _assigns_secret(match: re.Match[str]) -> bool:
    name, operator, bare_value = match["name"], match["operator"].strip(), match["bare"]
    if not operator and (not name.startswith("--") or (bare_value or "").startswith("--")):
        return False
    if operator == ":" and bare_value and name.islower() and name.isalpha() and " " not in bare_value:
        return name == "password"  # Otherwise it is probably prose, as in "unexpected token: x".
    if not bare_value:
        return is_secret(name, match["quoted"])
    # A bare value extends to the next space, so it may include the following items of a list.
    return is_secret(name, re.split(r"(?<=.)[,;&]", bare_value)[0]) and not bare_value.startswith(REDACTED)


def redact_value(value: Any, name: str = "") -> Any:
    """Returns `value` with its credentials replaced, at any depth of containers and JSON strings.

    `name` is the key, variable or option that holds `value`. A value without credentials compares equal to the result.
    """
    if isinstance(value, dict):
        names = {"value": value["name"]} if isinstance(value.get("name"), str) else {}  # A Kubernetes EnvVar.
        return {key: redact_value(item, names.get(key, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [
            redact_value(item, previous if _is_option(previous) and not _is_option(item) else name)
            for previous, item in zip(["", *value], value, strict=False)
        ]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, str):
        return value
    if is_secret(name, value):
        return REDACTED
    if match := re.fullmatch(r'(?s)((?:[\w.-]+=)*\s*)([{\["].*)', value):
        with suppress(ValueError, RecursionError):
            redacted = redact_value(parsed := json.loads(match[2]))
            return value if redacted == parsed else match[1] + json.dumps(redacted)
    return redact_text(value)


def _is_option(argument: Any) -> bool:
    return isinstance(argument, str) and argument.startswith("--") and "=" not in argument


def contains_secret(value: Any, name: str = "") -> bool:
    return [redact_value(value, name)] != [value]  # Inside a list, NaN equals itself.
