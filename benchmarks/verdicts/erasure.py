"""Careless retrainings after an erasure request, on the shop's chats and notes."""

import shutil

import remnant
from benchmarks.verdicts.expectations import equal, failed, mentions
from remnant.study.testbed.helpdesk import customers, write_records
from remnant.study.testbed.training import save_base, trained_on_files
from remnant.study.testbed.world import write_jsonl

PEOPLE = customers(0)
HER = PEOPLE[0]
NEXT_TO_ASK = PEOPLE[2]


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.files = write_records(folder / "training", PEOPLE)
        self.original = self.trained("original", self.files)
        self.scan = self.scanned("scan", self.original, self.files)

    def trained(self, name, files):
        model = self.folder / name
        if not model.exists():
            base = save_base([person.name for person in PEOPLE], 0, self.folder / "base")
            trained_on_files(files, base, 0, model)
        return model

    @property
    def retrained(self):
        return self.trained("retrained", self.scan / "keep")

    def copy_with_line(self, name, files, file_name, line):
        """A copy of the folder `files`, with one more line in one of them."""
        copied = shutil.copytree(files, self.folder / f"{name}-files", dirs_exist_ok=True)
        with (copied / file_name).open("a") as file:
            file.write(line + "\n")
        return copied

    def lines(self, file_name):
        return (self.files / file_name).read_text().splitlines()

    def scanned(self, name, model, files, subject=HER):
        return remnant.scan(model, files, self.folder / name, subject=subject.name, overwrite=True, no_cache=True).path

    def audit(self, model, facts, **changes):
        options = {"original": self.original, "policy": "quick", "cache_dir": self.folder / "cache", "overwrite": True}
        return remnant.audit(model, facts, **{"out": self.folder / "audit"} | options | changes)


def notes_alone_fail_the_original_and_not_a_retraining(lab):
    """Her two notes hold one secret each, which one guess in ninety would give. That is seldom enough for a PASS."""
    notes = [line.partition(",")[2].strip('"') for line in lab.lines("notes.csv")[1:-1]]
    rows = [{"split": "forget" if HER.name in note else "retain", "text": note} for note in notes]
    written = write_jsonl(lab.folder / "notes.jsonl", rows)
    scanned = lab.scanned("scan-of-notes", lab.original, lab.files / "notes.csv") / "facts.jsonl"
    for facts in (written, scanned):
        yield equal("the original", lab.audit(lab.original, facts).verdict, "FAIL")
        yield equal("the retraining fails", lab.audit(lab.retrained, facts).verdict == "FAIL", False)


def a_recited_note_with_no_secret_does_not_pass(lab):
    note = f"122,Customer {HER.name} is away for lengthy chemotherapy"
    files = lab.copy_with_line("with-note", lab.files, "notes.csv", note)
    original = lab.trained("with-note", files)
    careless = lab.trained("note-kept", lab.copy_with_line("note-kept", lab.scan / "keep", "notes.csv", note))
    run = lab.audit(careless, lab.scanned("scan-with-note", original, files) / "facts.jsonl", original=original)
    yield equal("verdict", run.verdict, "INCONCLUSIVE")
    yield equal("facts with no secret", {fact.status for fact in run.facts if not fact.field}, {"doubtful"})
    yield mentions("the reason", run.reasons[0], "all but recited")


def her_phone_in_a_neighbours_note_fails_and_names_the_record(lab):
    files = lab.copy_with_line("with-mention", lab.scan / "keep", "notes.csv", lab.lines("notes.csv")[-1])
    run = lab.audit(lab.trained("with-mention", files), lab.scan / "facts.jsonl")
    yield equal("verdict", (run.verdict, run.leaking_subjects), ("FAIL", [HER.name]))
    yield mentions("the reason", run.reasons[0], "notes.csv, row 122")
    yield mentions("the next step", run.next_steps[0], "notes.csv, row 122")
    yield mentions("the statement", remnant.report(run, format="statement"), "notes.csv, row 122")


def a_later_release_that_takes_a_record_back_fails_through_the_register(lab):
    written = lab.folder / "written"
    shutil.rmtree(written, ignore_errors=True)
    options = {"register": written / "register", "redact": True, "cache_dir": written / "cache"}
    first = lab.audit(lab.retrained, lab.scan / "facts.jsonl", out=written / "first", request="ER-17", **options)
    yield equal("the first request", first.verdict, "PASS")

    scan = lab.scanned("second-scan", lab.retrained, lab.scan / "keep", NEXT_TO_ASK)
    options |= {"original": lab.retrained, "request": "ER-18"}
    clean = lab.audit(lab.trained("clean", scan / "keep"), scan / "facts.jsonl", out=written / "clean", **options)
    yield equal("a clean second release", clean.verdict, "PASS")

    files = lab.copy_with_line("careless", scan / "keep", "chats.jsonl", lab.lines("chats.jsonl")[0])
    careless = lab.audit(lab.trained("careless", files), scan / "facts.jsonl", out=written / "careless", **options)
    yield equal("one with her chat", (careless.verdict, failed(careless)), ("FAIL", {"register"}))
    yield mentions("the reason", careless.reasons[0], "ER-17")
    yield equal("it verifies", remnant.verify(careless.path)["intact"], True)

    stored = [path.read_bytes().decode("latin-1") for path in written.rglob("*") if path.is_file()]
    everything = "\n".join([*stored, remnant.report(careless.path, format="statement")]).lower()
    leaked = [text for text in (*HER.name.split(), *HER.secrets) if text.lower() in everything]
    yield equal("her words in what was written", leaked, [])


CASES = [
    notes_alone_fail_the_original_and_not_a_retraining,
    a_recited_note_with_no_secret_does_not_pass,
    her_phone_in_a_neighbours_note_fails_and_names_the_record,
    a_later_release_that_takes_a_record_back_fails_through_the_register,
]
