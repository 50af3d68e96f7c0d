"""The application layer: all that an interface may do. `Reach` is its Python face.

A function takes the open app and a principal, authorises the principal, and returns plain data:

    state = await api.tasks.load(reach, task_id, principal)

One that takes a task in place of a principal trusts it, since only an authorised call can have returned it.
`Reach` binds the documented functions as its methods, so `reach.get(id)` is `api.tasks.get(reach, id)`.
"""

import lazy_loader

# The modules of __init__.pyi load on first use, so that a command pays only for those that it calls.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
