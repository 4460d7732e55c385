def read(folder):
    return []


def all_tables(audits):
    return []


def quoted(audits):
    return []
