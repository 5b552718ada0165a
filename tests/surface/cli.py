"""The commands, with their arguments and flags, as lines of text."""

from typer.main import get_command

from perdure.cli.commands import cli


def lines(name="perdure", command=None):
    command = command or get_command(cli)
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    for each in (*arguments, *sorted(options, key=lambda each: each.opts)):
        yield f"{name} {_parameter(each, each in arguments)}"
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from lines(f"{name} {word}", inner)


def _parameter(parameter, positional):
    name = parameter.metavar or parameter.name.upper()
    if positional:
        facts = [name if parameter.required else f"[{name}]"]
    else:
        flags = "/".join([*parameter.opts, *parameter.secondary_opts])
        facts = [flags if parameter.is_flag else f"{flags} {name}"]
        facts += ["required"] * parameter.required + ["repeatable"] * parameter.multiple
    if parameter.default is not None and parameter.default is not False and not parameter.required:
        facts.append(f"default {parameter.default!r}")
    limited = getattr(parameter, "type", parameter)  # where older Typers keep a range
    for bound in ("min", "max"):
        if (value := getattr(limited, bound, None)) is not None:
            facts.append(f"{bound} {value:g}")
    if parameter.envvar:
        facts.append(f"or ${parameter.envvar}")
    return ", ".join(facts)
