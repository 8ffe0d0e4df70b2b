"""simcut cache info|clear"""

import typer

import simcut
from simcut.cli import options, output
from simcut.core.display import escape_control_characters, format_bytes, format_count

app = typer.Typer(no_args_is_help=True, help="Inspect or clear the embedding cache.")


@app.command("info")
def run_info(as_json: options.Json = False) -> None:
    """Show the cache's path, its size, and its number of vectors per model."""
    info = simcut.get_cache_info()
    if as_json:
        return output.print_json(info)
    print(escape_control_characters(info["path"]))
    total = format_count(sum(info["vectors"].values()), "vector")
    print(f"{total} in {format_bytes(info['bytes'])}, limit {format_bytes(info['most_bytes'])}")
    for model, count in info["vectors"].items():
        print(f"{count:>12,}  {escape_control_characters(model)}")


@app.command("clear")
def run_clear() -> None:
    """Delete every cached vector. Downloaded models are kept."""
    output.print_note(f"Freed {format_bytes(simcut.clear_cache())} in the embedding cache")
