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
_TRANSFER = "content-transfer-encoding"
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
    folders = ("cur", "new")
    if path.parent.name not in folders:
        return False
    return all((path.parent.parent / name).is_dir() for name in folders)


def is_mbox(content: bytes) -> bool:
    return _ENVELOPE.match(content) is not None


def looks_like_mail(head: bytes) -> bool:
    """Whether a file begins with headers that only mail programs write."""
    envelope = _ENVELOPE.match(head)
    headers = _HEADERS.match(head, envelope.end() if envelope else 0)
    if not headers or not _SENDER.search(headers[0]):
        return False
    return bool(envelope or _MAIL_HEADER.search(headers[0]))


def mail_texts(content: bytes, encoding: str | None = None) -> list[str]:
    """Each message's subject, text and correspondents.

    `encoding` serves the parts that declare none.
    """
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
    text = "\n".join([*subject, *_part_texts(message, encoding), *people])
    return text.replace("\r\n", "\n")


def _headers(
    message: Message, names: tuple[str, ...], encoding: str | None
) -> Iterator[str]:
    for name, value in message.raw_items():
        if name.lower() in names:
            yield _decoded_header(value, encoding)


def _decoded_header(value: str, encoding: str | None) -> str:
    if not value.isascii():  # bytes that were sent as they are
        value = _decoded(value.encode(errors="surrogateescape"), None, encoding)
    if "=?" not in value:  # which begins an encoded word
        return value
    # As free text, since the parser of addresses fails on many real ones.
    return str(policy.default.header_fetch_parse("subject", value))


def _part_texts(part: Message, encoding: str | None) -> Iterator[str]:
    """Text parts and forwarded messages, and the names of attachments."""
    name = part.get_filename()
    if name:
        yield _decoded_header(name, encoding)
    transfer = part.get(_TRANSFER)
    if transfer:  # Python leaves "base64 " undecoded
        part.replace_header(_TRANSFER, str(transfer).strip(" \t\r\n;"))
    if not part.is_multipart():
        # A "multipart" that is none has lost its boundaries.
        if part.get_content_maintype() in ("text", "multipart"):
            yield _leaf_text(part, encoding)
        return

    inner_parts: Any = part.get_payload()
    if part.get_content_maintype() == "message":
        for inner in inner_parts:
            yield _message_text(inner, encoding)
    elif part.get_content_subtype() == "alternative":
        # The longest form, since the plain one may only say to read the other.
        forms = ("\n".join(_part_texts(inner, encoding)) for inner in inner_parts)
        yield max(forms, key=_word_count, default="")
    else:
        for inner in inner_parts:
            yield from _part_texts(inner, encoding)


def _word_count(text: str) -> int:
    return len(text.split())


def _leaf_text(part: Message, encoding: str | None) -> str:
    content: Any = part.get_payload(decode=True)
    text = _decoded(content, part.get_content_charset(), encoding)
    if part.get_content_subtype() == "html":
        return _visible_text(text)
    return text


def _decoded(content: bytes, declared: str | None, encoding: str | None) -> str:
    """One message with a wrong or unknown charset must not stop a whole mailbox."""
    for charset in filter(None, (declared, encoding, "utf-8")):
        with suppress(LookupError, ValueError):
            return content.decode(charset)
    with suppress(LookupError, ValueError):
        if declared not in (None, "us-ascii", "utf-8"):
            return content.decode(str(declared), errors="replace")
    # What mail programs and browsers assume.
    return content.decode("cp1252", errors="replace")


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
        """Read `<![...>` as a browser does. Some releases of Python raise on it."""
        return self.parse_bogus_comment(i)


def _visible_text(html: str) -> str:
    parser = _VisibleText()
    parser.feed(html)
    parser.close()
    return "".join(parser.pieces).strip()
