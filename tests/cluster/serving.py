from tests.support import stores


async def serve(reach, *, workers=1, **options):
    """Returns once so many workers listen. These nodes never poll, so they could miss an earlier job."""
    reach.serve(**options)
    await stores.listeners(reach.settings.store, "procrastinate", workers)
