"""For a file that a platform does not take as it is."""

import io
import re
import zipfile

from agentreach.chat.transport import Upload


def zipped(upload: Upload) -> Upload:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(re.sub(r"[/\\]", "_", upload.name), upload.content)
    return Upload(f"{upload.name}.zip", packed.getvalue())
