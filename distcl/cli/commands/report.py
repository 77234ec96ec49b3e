from pathlib import Path
from typing import Annotated

from typer import Option

from distcl.cli.options import Results
from distcl.cli.views.output import refuse_to_replace, write_file
from distcl.store.checksums import HTML_COMMENT, with_last_line_checksum
from distcl.store.file_names import REPORT
from distcl.store.folder import Folder


def report(
    source: Results,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: report.html in DIR, or here for a URI.")
    ] = None,
    photos: Annotated[bool, Option("--photos", help="Show exemplars of your own images.")] = False,
    paths: Annotated[bool, Option("--paths", help="Show whole paths, and not only their last names.")] = False,
) -> None:
    """Write a self-contained HTML report."""
    from distcl.report.page import render_page

    folder = Folder(source)
    page = render_page(folder, photos, paths)
    if output is None:
        refuse_to_replace(output := Path("." if folder.remote else str(folder), REPORT))
    write_file(output, with_last_line_checksum(f"{page}\n".encode(), HTML_COMMENT))
