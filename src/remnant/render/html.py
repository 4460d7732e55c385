def report_html(s, i):
    return ""
