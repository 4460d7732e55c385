"""Finding people in records, linking records to them, and editing them out. It needs no language model.

`search` drives the three steps, over files that `passes` and `workers` read in parts:

1. `reading` finds the names (`names`, `people`) and the values (`formats`, `values`, `keys`) in one record.
2. `linking` decides which records are a subject's own (`cast`, `owners`, `value_links`, `namesakes`), and what other
   people's records say of them (`stretches`). Its doubts go to `review`.
3. `editing` takes that out, and `keep` writes the files.

`profiles` then gives each person's records with their secrets, from which the facts are made. In names and comments,
"she" and "hers" mean the subject, and "they" and "theirs" somebody else.
"""
