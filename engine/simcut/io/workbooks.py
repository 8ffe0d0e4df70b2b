"""Reader and writer for the cell values of a single worksheet."""

import datetime
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np

from simcut.core.errors import InputError, make_unknown_name_error
from simcut.io.cells import convert_to_text, is_error_cell
from simcut.io.source import Source

_MIN_DATE = datetime.date(1900, 3, 1)  # earlier serial numbers are negative, or off by one day
_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 1 << 20, 1 << 14, 32_767  # Excel's limits
_DATETIME_FORMATS = {
    datetime.date: {"num_format": "yyyy-mm-dd"},
    datetime.datetime: {"num_format": "yyyy-mm-dd hh:mm:ss"},
    datetime.time: {"num_format": "hh:mm:ss"},
    datetime.timedelta: {"num_format": "[h]:mm:ss"},
}


class _ExactFloat(float):
    """XlsxWriter formats 16 significant digits, and a float64 needs up to 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0")


def read_sheet(source: Source) -> list[list[Any]]:
    """Return the rows of the selected sheet, with "" for empty cells and error cells."""
    sheet = _open_sheet(source)
    return sheet.to_python(skip_empty_area=False) if sheet else []


def _open_sheet(source: Source) -> Any:
    """Return the sheet in the `sheet` option, or else the only non-empty sheet; None if empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    raw, sheet_name = source.read_bytes(), source.options.get("sheet")
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            raise make_unknown_name_error("sheet", sheet_name, workbook.sheet_names)
        names = workbook.sheet_names if sheet_name is None else [sheet_name]
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        non_empty_sheets = [sheet for sheet in sheets if sheet.height]
        if len(non_empty_sheets) > 1:
            choices = ", ".join(repr(sheet.name) for sheet in non_empty_sheets)
            raise InputError(
                f"{source.name} has non-empty sheets {choices}. Specify sheet (--sheet) in "
                "read_corpus or read_pairs."
            )
        return non_empty_sheets[0] if non_empty_sheets else None
    except (CalamineError, OSError) as error:
        raise InputError(f"{source.name} is not a readable workbook: {error}") from None


def read_typed_sheet(source: Source) -> tuple[list[list[Any]], str | None]:
    """Return the rows with None for empty cells, and an error message if a value is unavailable."""
    sheet = _open_sheet(source)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    for row in rows:  # a workbook has one number type
        row[:] = [int(cell) if _is_exact_integer(cell) else cell for cell in row]
    message = _find_unreadable_cell(source.read_bytes(), sheet.name, rows)
    return rows, message and f"{source.name}, {message}"


def _is_exact_integer(cell: Any) -> bool:
    return type(cell) is float and cell.is_integer() and abs(cell) < 1e15


def _find_unreadable_cell(raw: bytes, sheet_name: str, rows: list[list[Any]]) -> str | None:
    """Describe the first XLSX cell for which calamine silently returns a wrong value.

    It exposes no formulas, so this reads the sheet's XML.
    """
    import zipfile
    from xml.etree import ElementTree

    from xlsxwriter.utility import xl_cell_to_rowcol

    archive = zipfile.ZipFile(io.BytesIO(raw)) if raw.startswith(b"PK") else None
    if archive is None or "xl/workbook.xml" not in archive.namelist():
        return None  # .xls and .ods files store a value for every formula
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet = next(x for x in workbook.iterfind(".//{*}sheet") if x.get("name") == sheet_name)
        sheet_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(x.attrib["Target"] for x in relations if x.get("Id") == sheet_id)
        content = archive.read(f"xl/{target.removeprefix('/').removeprefix('xl/')}")
        if not re.search(rb"[<:]f[ >/]|v>-", content):
            return None
        # XlsxWriter, which pandas and Polars use, saves 0 and requests a recalculation.
        is_stale = any(
            workbook.find(f"{{*}}calcPr[@fullCalcOnLoad='{x}']") is not None for x in ("1", "true")
        )
        for _, element in ElementTree.iterparse(io.BytesIO(content)):
            if element.tag.endswith("}row"):
                element.clear()
            if not element.tag.endswith("}c"):
                continue
            address, value = element.get("r", "?"), element.findtext("{*}v")
            formula = element.findtext("{*}f")
            has_value = bool(value) or (value == "" and element.get("t") == "str")
            if formula is not None and (not has_value or (is_stale and value == "0")):
                return (
                    f"cell {address}: the formula ={formula:.60} has no saved value. Open the "
                    "workbook in a spreadsheet program, recalculate it and save it."
                )
            if value and value[0] == "-" and address != "?":
                row, column = xl_cell_to_rowcol(address)
                if isinstance(rows[row][column], datetime.time):
                    return f"cell {address}: a date before 1900 cannot be read. Store it as text."
    except (ElementTree.ParseError, zipfile.BadZipFile, LookupError, StopIteration) as error:
        return f"sheet {sheet_name!r}: invalid XML ({error!r}). Save the workbook again."
    return None


def format_cell(cell: Any) -> str:
    """Format a value as a spreadsheet displays it: 1.0 as `1`, midnight as a date only."""
    if type(cell) is str:
        return cell
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def check_sheet_size(path: object, row_count: int, column_count: int = 1) -> None:
    for count, limit, unit in (
        (row_count, _MAX_ROWS, "rows"),
        (column_count, _MAX_COLUMNS, "columns"),
    ):
        if count > limit:
            raise InputError(
                f"Cannot write {count:,} {unit} to {path}: the workbook limit is {limit:,} {unit}, "
                "including the header. Write a .csv or .parquet file."
            )


def convert_to_sheet_cell(cell: Any) -> Any:
    """Return `cell` if a workbook stores it exactly, or else its text. Raise ValueError if too long."""
    if isinstance(cell, np.generic) and cell.dtype.kind in "biuf":
        cell = cell.item()
    cell_type = type(cell)
    if cell is None or cell_type is bool or is_error_cell(cell):
        return cell
    if isinstance(cell, float) and math.isfinite(cell):
        return _ExactFloat(cell)
    if cell_type is int and abs(cell) < 1e15:  # Excel would round a longer id to 15 digits
        return cell
    if isinstance(cell, tuple(_DATETIME_FORMATS)) and cell == cell and _is_exact_serial(cell):
        return cell
    if len(text := convert_to_text(cell)) > _MAX_CELL_LENGTH:
        raise ValueError(
            f"{len(text):,} characters exceed the workbook limit of {_MAX_CELL_LENGTH:,} per cell. "
            "Write a .csv or .parquet file."
        )
    return text


def _is_exact_serial(cell: Any) -> bool:
    """A serial number has millisecond resolution and no time zone."""
    attributes = "microsecond", "microseconds", "nanosecond", "nanoseconds"
    if any(getattr(cell, name, 0) % 1000 for name in attributes):
        return False
    if isinstance(cell, datetime.timedelta):
        return 0 <= cell.days < 2_958_465
    is_early = isinstance(cell, datetime.date) and cell.toordinal() < _MIN_DATE.toordinal()
    return not is_early and getattr(cell, "tzinfo", None) is None


def write_sheet(file: BinaryIO, rows: Iterable[Sequence[Any]], name: object) -> None:
    """Write an XLSX file. Strings are never converted to formulas, numbers or URLs."""
    from xlsxwriter import Workbook

    # On a write error, XlsxWriter would wrap the OSError and leave its zip file open.
    workbook = Workbook(content := io.BytesIO(), {"in_memory": True, "use_zip64": True})
    sheet = workbook.add_worksheet()
    styles = {cls: workbook.add_format(options) for cls, options in _DATETIME_FORMATS.items()}
    for row, cells in enumerate(rows):
        check_sheet_size(name, row + 1, len(cells))
        for column, cell in enumerate(cells):
            try:
                cell = convert_to_sheet_cell(cell)
            except ValueError as error:
                raise InputError(f"{name}, row {row + 1}, column {column + 1}: {error}") from None
            if is_error_cell(cell):
                try:
                    sheet.write_error(row, column, str(cell))
                except ValueError:  # an error code that XlsxWriter does not know
                    sheet.write_string(row, column, str(cell))
            elif not isinstance(cell, str):
                style = next((styles[cls] for cls in type(cell).__mro__ if cls in styles), None)
                sheet.write(row, column, cell, style)
            elif cell.startswith("<r>") and cell.endswith("</r>"):
                # write_string would emit this as unescaped XML.
                sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:])
            elif cell:
                sheet.write_string(row, column, cell)
    workbook.close()
    file.write(content.getbuffer())
