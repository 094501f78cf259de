"""Rewrites the commands in docs/cli.md from the code: python -m tests.docs.reference"""

from pathlib import Path

from typer.main import get_command

from edgewise.cli import app


def cli_reference():
    lines = []
    for name, command in get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = "".join(f" {label(each) if each.required else f'[{label(each)}]'}" for each in arguments)
        lines += [f"## {name}", "", f"`edgewise {name}{usage}`", "", " ".join(command.help.split()), ""]
        lines += ["| | | Default |", "|---|---|---|"]
        for each in command.params:
            shown = label(each) if each in arguments else ", ".join([*each.opts, *each.secondary_opts])
            default = f"`{each.default}`" if each.default and not callable(each.default) else ""
            meaning = (each.help or "").replace("|", "\\|")
            lines.append(f"| `{shown}` | {meaning} | {default} |")
        lines.append("")
    return "\n".join(lines)


def label(argument):
    return (argument.metavar or argument.name.upper() + "..." * (argument.nargs < 0)).strip("[]")


if __name__ == "__main__":
    page = Path(__file__).parents[2] / "docs" / "cli.md"
    page.write_text(page.read_text(encoding="utf-8").partition("## run\n")[0] + cli_reference(), encoding="utf-8")
