from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from distcl.cli.output import write_file
from distcl.store.file_names import REPORT
from distcl.store.folder import Folder


def report(
    source: Annotated[str, Argument(metavar="DIR", help="The folder or URI of a study, run or comparison.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: report.html in DIR, or here for a URI.")
    ] = None,
) -> None:
    """Write a self-contained HTML report."""
    from distcl.report.page import render_page

    folder = Folder(source)
    page = render_page(folder)
    write_file(output or Path("." if folder.remote else str(folder), REPORT), page.encode())
