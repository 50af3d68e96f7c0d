"""Following a page's links and pressing its forms, as a browser would."""

from agentreach.server.console.app import PAGES

LINKS = "//@href|//@src|//@data-address|//@data-root|//@formaction|//form[not(@method='post')]/@action"


def tree(page):
    from lxml import html

    return html.fromstring(page.text)


def form_of(page, action):
    """The fields that the form with this action would send as it is."""
    (form, *_) = [it for it in tree(page).forms if it.action == action]
    return dict(form.form_values())


def route_of(method, path):
    return next(it.path for it in PAGES if it.method == method and it.pattern.match(path))


async def crawl(person, prefix, *starts):
    """One page of each route with each set of query names, from the links of those before it."""
    pages, seen = [], set()
    queue = [person.base_url.join(prefix + it) for it in starts]
    for number, url in enumerate(queue):
        assert url.path.startswith(f"{prefix}/"), url
        path = url.path.removeprefix(prefix)
        kind = (route_of("GET", path), url.params.get("format"), *sorted(url.params))
        if number < len(starts) or kind not in seen:
            seen.add(kind)
            pages.append(page := await person.get(url))
            assert page.status_code == 200, (url, page.text)
            if page.headers["content-type"].startswith("text/html"):
                queue += [url.join(it).copy_with(fragment=None) for it in tree(page).xpath(LINKS)]
    return pages
