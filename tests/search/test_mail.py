import gzip
import mailbox
from email.message import EmailMessage
from pathlib import Path

import pytest

import commonsvd as cs


def message(subject, text, **options):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Zoë Ångström <zoe@example.invalid>", subject
    mail.set_content(text, **options)
    return mail


def messages():
    html = (
        "<style>p {color: teal}</style><![x]><p>Gr&uuml;"
        "<b>ße</b></p><p>Termin</p><script>hidden()</script>"
    )
    both = message("both", "See the other form.")
    both.add_alternative("<p>The wombat is in this form alone.</p>", subtype="html")
    attached = message("attached", "Enclosed.\n\nFrom here on\nnote: quokka")
    attached.add_attachment(
        b"secret" * 50, "application", "pdf", filename="Vertragsänderung.pdf"
    )
    attached.add_attachment(message("inner", "Kündigung", cte="base64"))
    return [
        message("one", "Die Überweisung für die Miete fehlt.", cte="base64"),
        message(
            "two", "Die Prüfung ist morgen.", cte="quoted-printable", charset="latin-1"
        ),
        message(
            "Größenänderung des Büros " * 4, "Привет", charset="koi8-r", cte="8bit"
        ),
        message("html", html, subtype="html", cte="base64"),
        both,
        attached,
    ]


FOUND = {
    "Miete": 0,
    "Prüfung": 1,
    "Größenänderung": 2,
    "привет": 2,
    "Grüße": 3,
    "Termin": 3,
    "wombat": 4,
}
FOUND |= {"quokka": 5, "Vertragsänderung": 5, "Kündigung": 5}


@pytest.mark.parametrize(
    "form", ["{}.eml", "{}", "{}.txt", "1.M{}.host:2,S", "Inbox", "a.mbox", "a.mbox.gz"]
)
def test_messages_are_indexed_by_their_decoded_text(cli, form):
    folder = Path("mail/cur" if "host" in form else "mail")
    Path("mail/new").mkdir(parents=True)
    folder.mkdir(exist_ok=True)
    if "{}" in form:
        for number, mail in enumerate(messages()):
            (folder / form.format(number)).write_bytes(
                mail.as_bytes().replace(b"\n", b"\r\n")
            )
    else:
        box = mailbox.mbox("box")
        for mail in messages():
            box.add(mail)
        box.close()
        content = Path("box").read_bytes()
        (folder / form).write_bytes(
            gzip.compress(content) if form.endswith("gz") else content
        )
    assert cli.json("text", "index", "mail", "-o", "index.npz")["documents"] == 6
    index = cs.load("index.npz").set_params(blend=1)
    for word, place in FOUND.items():
        assert [hit.index for hit in index.search(word, min_score=0)] == [place], word
    assert len(index.search("Ångström", min_score=0)) == 6
    assert index.search("teal hidden secret base64 charset uuml") == []


def test_faulty_messages_keep_their_words(cli):
    Path("mail").mkdir()
    faulty = {
        "Bücher": b"Subject: B\xfccher\n\ntext",
        "Äpfel": "Content-Type: text/plain; charset=unknown-8bit\n\nÄpfel".encode(),
        "Öfen": (
            "Content-Type: text/plain; charset=us-ascii\nFrom: =?x?Q?a?= <<@\n\nÖfen"
        ).encode(),
        "boundless": b"Content-Type: multipart/mixed; boundary=x\n\nboundless",
        "spaced": b"Content-Transfer-Encoding: BASE64 \n\nc3BhY2Vk",
        "headless": b"A headless text.",
    }
    for word, content in faulty.items():
        Path(f"mail/{word}.eml").write_bytes(content)
    Path("mail/memo.txt").write_text("From: Ann\nPriority: urgent\n\nA memo.")
    cli.json("text", "index", "mail", "-o", "index.npz")
    index = cs.load("index.npz")
    assert [Path(index.search(word)[0].name).stem for word in [*faulty, "urgent"]] == [
        *faulty,
        "memo",
    ]
