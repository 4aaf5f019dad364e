"""The text of e-mail messages: one in a file, or many in an mbox."""

import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import Message
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

MAIL_ENDINGS = (".eml", ".mbox", ".mbx")
HEAD = 1 << 16  # bytes, within which the headers end

# A line of the text may begin with "From " too, but no header follows it.
_ENVELOPE = re.compile(rb"^From \S.*\n(?=[!-9;-~]+:)", re.MULTILINE)
_QUOTED_FROM = re.compile(rb"^>(>*From )", re.MULTILINE)
_HEADERS = re.compile(rb"(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*)+")
_MAIL_HEADER = re.compile(
    rb"(?im)^(mime-version|message-id|received|content-transfer-encoding):"
)
_SENDER = re.compile(rb"(?im)^from:")
_HIDDEN_TAGS = {"script", "style", "title"}
_INLINE_TAGS = {
    "a",
    "b",
    "big",
    "em",
    "font",
    "i",
    "mark",
    "s",
    "small",
    "span",
    "strong",
    "sub",
    "sup",
    "u",
    "wbr",
}


def is_in_maildir(path: Path) -> bool:
    """Such files are named by their time and their host, and have no ending."""
    return path.parent.name in ("cur", "new") and all(
        (path.parent.parent / name).is_dir() for name in ("cur", "new")
    )


def is_mbox(content: bytes) -> bool:
    return _ENVELOPE.match(content) is not None


def looks_like_mail(head: bytes) -> bool:
    """Whether a file begins with headers that only mail programs write."""
    envelope = _ENVELOPE.match(head)
    headers = _HEADERS.match(head, envelope.end() if envelope else 0)
    return bool(
        headers
        and _SENDER.search(headers[0])
        and (envelope or _MAIL_HEADER.search(headers[0]))
    )


def mail_texts(content: bytes, encoding: str | None = None) -> list[str]:
    """Each message's subject, text and correspondents. `encoding` serves the parts that declare none."""
    messages = [content]
    if is_mbox(content):
        messages = [
            _QUOTED_FROM.sub(rb"\1", message)
            for message in _ENVELOPE.split(content)[1:]
        ]
    return [
        _message_text(message_from_bytes(message), encoding) for message in messages
    ]


def _message_text(message: Message, encoding: str | None) -> str:
    subject = _headers(message, ("subject",), encoding)
    people = _headers(message, ("from", "to", "cc"), encoding)
    return "\n".join([*subject, *_part_texts(message, encoding), *people]).replace(
        "\r\n", "\n"
    )


def _headers(
    message: Message, names: tuple[str, ...], encoding: str | None
) -> Iterator[str]:
    for name, value in message.raw_items():
        if name.lower() in names:
            yield _decoded_header(value, encoding)


def _decoded_header(value: str, encoding: str | None) -> str:
    if not value.isascii():  # bytes that were sent as they are
        value = _decoded(value.encode(errors="surrogateescape"), None, encoding)
    # As free text, since the parser of addresses fails on many real ones.
    return (
        str(policy.default.header_fetch_parse("subject", value))
        if "=?" in value
        else value
    )


def _part_texts(part: Message, encoding: str | None) -> Iterator[str]:
    """Text parts and forwarded messages, and the names of attachments."""
    if name := part.get_filename():
        yield _decoded_header(name, encoding)
    if transfer := part.get(
        "content-transfer-encoding"
    ):  # Python leaves "base64 " undecoded
        part.replace_header(
            "content-transfer-encoding", str(transfer).strip(" \t\r\n;")
        )
    payload: Any = (
        part.get_payload() if part.is_multipart() else part.get_payload(decode=True)
    )
    if not part.is_multipart():
        if part.get_content_maintype() in (
            "text",
            "multipart",
        ):  # the second has lost its boundaries
            text = _decoded(payload, part.get_content_charset(), encoding)
            yield _visible_text(text) if part.get_content_subtype() == "html" else text
    elif part.get_content_maintype() == "message":
        yield from (_message_text(inner, encoding) for inner in payload)
    elif part.get_content_subtype() == "alternative":
        # The plain form may only say to read the other.
        forms = ("\n".join(_part_texts(inner, encoding)) for inner in payload)
        yield max(forms, key=lambda form: len(form.split()), default="")
    else:
        for inner in payload:
            yield from _part_texts(inner, encoding)


def _decoded(content: bytes, declared: str | None, encoding: str | None) -> str:
    """One message with a wrong or unknown charset must not stop a whole mailbox."""
    for charset in filter(None, (declared, encoding, "utf-8")):
        with suppress(LookupError, ValueError):
            return content.decode(charset)
    with suppress(LookupError, ValueError):
        if declared not in (None, "us-ascii", "utf-8"):
            return content.decode(str(declared), errors="replace")
    return content.decode(
        "cp1252", errors="replace"
    )  # what mail programs and browsers assume


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.hidden = False

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self.handle_endtag(tag)
        self.hidden = tag in _HIDDEN_TAGS

    def handle_endtag(self, tag: str) -> None:
        self.hidden = False
        if tag not in _INLINE_TAGS:  # these may stand within a word
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self.hidden:
            self.pieces.append(data)

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """As a browser reads `<![...>`. Some releases of Python raise on those that they do not know."""
        return self.parse_bogus_comment(i)


def _visible_text(html: str) -> str:
    parser = _VisibleText()
    parser.feed(html)
    parser.close()
    return "".join(parser.pieces).strip()
