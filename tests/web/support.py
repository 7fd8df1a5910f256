import html
import re
from contextlib import contextmanager

import urllib3

from nputrace._config.listen import listening_from
from nputrace._web.routes import daemon_site
from nputrace._web.server import serving


@contextmanager
def served(lab, address="0", **options):
    """The URL of the lab's page."""
    settings, daemon = listening_from(address, **options), lab.daemon
    site = daemon_site(settings, daemon._plan, lab.state_directory, daemon.health)
    with serving(settings, site) as url:
        yield url


@contextmanager
def listening(lab, address="0", **options):
    with served(lab, address, **options) as url, urllib3.connection_from_url(url) as pool:
        yield lambda path, method="GET", **headers: pool.urlopen(method, path, headers=headers)


def words(lab, path="/", **options):
    """A page's text, without its markup."""
    with listening(lab, **options) as get:
        return text_of(get(path).data.decode())


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def figures_in(text):
    return set(re.findall(r"[\d.,]*\d(?: [mµn]s|%)", " ".join(text.split())))
