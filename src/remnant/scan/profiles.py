"""Each person's records with the secrets in them: the subjects', the kept people's and the peers', all found alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.scan.cast import Cast
from remnant.scan.claims import Claim, Found, owners_values
from remnant.scan.editing import Edits
from remnant.scan.grouping import by_person, owner_of
from remnant.scan.holders import Wanted
from remnant.scan.name_forms import Form
from remnant.scan.names import Names, name_words
from remnant.scan.passes import Query
from remnant.scan.reading import Reading
from remnant.scan.recognizers import Recognizer
from remnant.scan.remembered import identifiers_of
from remnant.scan.search import Files, Search, recognize
from remnant.scan.spans import Cut, inside, merged
from remnant.scan.text import fold
from remnant.scan.values import Value
from remnant.scan.vocabulary import Rarity, Vocabulary

MOST_PEER_RECORDS = 1000
_SHORTEST_COPY = 40  # letters: a shorter text may stand in the training files by chance
_LONGEST_COPY = 400  # letters from a text's end, by which its copy is known
_NOBODY = Names(())
_ABOUT_A_SUBJECT = "{count} [record|records] of --holdout may be about a subject ({where}), and [is|are] not used."
_TRAINED_ON = (
    "{count} [person|people] of --holdout [is|are] in the training files too ({where}), and [is|are] not used."
)


class Told(NamedTuple):
    """A record, and one person's secrets in it."""

    record: Record
    secrets: list[Value]


class Mention(NamedTuple):
    """What somebody else's record says of a subject."""

    told: Told
    owner: str
    name: str  # the subject's, as it stands there, if it does
    stretches: list[str]


@dataclass
class Profile:
    name: str
    spelled: str | None  # the name as the records have it, and so as a model learned it
    records: list[Told] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)  # a subject's, for finding them in later files


def read_without_subjects(record: Record) -> Reading:
    return Reading(record).find_all(_NOBODY)


def _secret_values(values: Iterable[Value], rarity: Rarity) -> list[Value]:
    return [value for value in values if not value.is_key and rarity.holds_a_secret(value)]


def _rare_words(reading: Reading, rarity: Rarity, name: str) -> Iterator[Value]:
    """Without those of the person's name."""
    return rarity.runs(reading, set(map(fold, name_words(name))))


def of_subject(found: Found, vocabulary: Vocabulary) -> Profile:
    name = found.subject.name
    claims = [claim for claim in found.claims if not claim.reading.record.is_metadata]
    rarity = vocabulary.outside(claim.reading for claim in claims)
    spelled = _usual_spelling(name, claims) if found.subject.is_named else None
    profile = Profile(name, spelled, identifiers=identifiers_of(found))
    for claim in claims:
        secrets = _secret_values(_to_test(claim, found), rarity)
        secrets += _rare_words(claim.reading, rarity, name)
        if claim.is_own:
            profile.records.append(Told(claim.reading.record, secrets))
        else:
            profile.mentions.append(_mention(claim, inside(secrets, claim.cuts)))
    return profile


def _to_test(claim: Claim, found: Found) -> list[Value]:
    """A shared phone or code is no secret. Words that others share, such as a diagnosis, are still a fact of hers."""
    unshared = set(found.unshared(claim.values))
    return [value for value in claim.values if value in unshared or (value.key.isalpha() and not value.is_personal)]


def _her_name_in(claim: Claim) -> str:
    return claim.reading.text_of(claim.cast.her_name) if claim.cast.hers else ""


def _usual_spelling(name: str, claims: Iterable[Claim]) -> str:
    """How the records most often write the whole name; or else as it was given."""
    spellings = Counter(" ".join(_her_name_in(claim).split()) for claim in claims)
    for text, _ in spellings.most_common():
        if text and fold(text) == fold(name) and "_" not in text:
            return text
    return name


def _mention(claim: Claim, secrets: list[Value]) -> Mention:
    reading = claim.reading
    cast = claim.cast
    owner = reading.record.origin
    if cast.owner and cast.owner not in cast.hers:
        owner = cast.spelled(cast.owner)
    stretches = []
    for cut in _joined_across_spaces(reading, claim.cuts):
        plain = reading.plains[cut.cell]
        start, end = plain.in_raw(cut.start, cut.end)
        stretches.append(plain.raw[start:end])
    return Mention(Told(reading.record, secrets), owner, _her_name_in(claim), stretches)


def _joined_across_spaces(reading: Reading, cuts: Iterable[Cut]) -> list[Cut]:
    joined: list[Cut] = []
    for cut in merged(cuts):
        if joined and joined[-1].cell == cut.cell:
            between = Cut(cut.cell, joined[-1].end, cut.start)
            if reading.text_of(between).isspace():
                cut = cut._replace(start=joined.pop().start)
        joined.append(cut)
    return joined


def _by_owner(readings: Sequence[Reading], vocabulary: Vocabulary) -> Iterator[tuple[str | None, list[Cast]]]:
    """(the person's name, their records)"""
    casts = [Cast(reading, vocabulary) for reading in readings]
    for name, places in by_person(list(map(owner_of, casts))):
        yield name, [casts[place] for place in places]


def profile_of(name: str | None, casts: Sequence[Cast], vocabulary: Vocabulary, with_words: bool) -> Profile:
    """Of somebody who is no subject. `with_words` says that runs of rare words are secrets too."""
    rarity = vocabulary.outside(cast.reading for cast in casts)
    profile = Profile(name or casts[0].reading.record.origin, name)
    for cast in casts:
        secrets = _secret_values(owners_values(cast), rarity)
        if with_words:
            secrets += _rare_words(cast.reading, rarity, name or "")
        profile.records.append(Told(cast.reading.record, secrets))
    return profile


def of_kept_people(search: Search, findings: Sequence[Found], edits: Edits) -> list[Profile]:
    """The sample, and the records that share text or a value with a subject's, as they stand in keep/."""
    related = []
    mentions = []
    for found in findings:
        related += found.witnesses + found.namesakes
        mentions += found.mentions
    by_place = {reading.record.place: reading for reading in related + mentions + search.sample}
    for found in findings:
        for reading in found.with_stock_text:
            by_place.setdefault(reading.record.place, reading)
    subjects = {found.subject.key for found in findings}
    profiles = []
    for name, casts in _by_owner(list(_as_kept(by_place.values(), edits)), search.vocabulary):
        if name and fold(name) in subjects:  # a namesake must not go by the subject's name
            name = None
        profiles.append(profile_of(name, casts, search.vocabulary, with_words=False))
    return profiles


def _as_kept(readings: Iterable[Reading], edits: Edits) -> Iterator[Reading]:
    for reading in readings:
        record = reading.record
        value = edits.get(record.file, {}).get(record.number, record.value)
        if value is None or record.is_metadata:
            continue
        yield reading if value is record.value else read_without_subjects(record._replace(value=value))


def of_peers(
    holdout: Files,
    training: Files,
    search: Search,
    findings: Sequence[Found],
    recognizers: Sequence[Recognizer],
    notes: Notes,
) -> list[Profile]:
    """The people of --holdout, without the subjects' records and mentions, and without anybody who was trained on."""
    query = Query(sampled=holdout.share_for(MOST_PEER_RECORDS))
    sample = holdout.search("reading --holdout", query).sample
    readings = list(_without_subjects(holdout.read(sample, search.who), findings, notes))
    recognize(readings, recognizers)
    people = list(_by_owner(readings, search.vocabulary))
    trained_on = _trained_on(people, training)
    profiles = []
    for index, (name, casts) in enumerate(people):
        if index in trained_on:
            notes.count(_TRAINED_ON, casts[0].reading.record.origin)
            continue
        profile = profile_of(name, casts, search.vocabulary, with_words=True)
        if name is None:
            profile.name = f"holdout {profile.name}"
        profiles.append(profile)
    return profiles


def _without_subjects(readings: Iterable[Reading], findings: Sequence[Found], notes: Notes) -> Iterator[Reading]:
    their_values = []
    for found in findings:
        their_values += found.unshared(found.wanted)
    wanted = Wanted(their_values)
    for reading in readings:
        is_named = any(name.form not in (None, Form.WITH_ANOTHER) for name in reading.names)
        if is_named or reading.filed_under or any(wanted.in_record(reading)):
            notes.count(_ABOUT_A_SUBJECT, reading.record.origin)
        else:
            yield reading


def _trained_on(people: Sequence[tuple[str | None, Sequence[Cast]]], training: Files) -> set[int]:
    """The indices of those whose name stands in the training files; or with no name, their own value or text."""
    owners = defaultdict(set)
    for index, (name, casts) in enumerate(people):
        traces = [fold(name)] if name else _traces_of(casts)
        for needle in traces:
            owners[needle].add(index)
    needles = {}
    for needle, indices in owners.items():
        if len(indices) == 1:  # what two of them share says nothing of either
            needles[needle] = str(indices.pop())
    only_counted = dict.fromkeys(needles.values(), 0)  # with a limit of 0, no record is sent back
    hits = training.search("searching for the peers", Query(needles=tuple(needles.items()), limits=only_counted))
    return set(map(int, hits.counts))


def _traces_of(casts: Sequence[Cast]) -> Iterator[str]:
    """Folded texts by which somebody with no name is known."""
    for cast in casts:
        for value in cast.reading.values:
            if value.links and value.is_personal:
                yield value.key
        longest = max((plain.letters for plain in cast.reading.plains), key=len, default="")
        if len(longest) >= _SHORTEST_COPY:
            yield longest[-_LONGEST_COPY:]
