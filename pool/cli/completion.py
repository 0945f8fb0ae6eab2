"""`pool completion`."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, nodes and operators.

    \b
    ~/.bashrc    eval "$(pool completion bash)"
    ~/.zshrc     eval "$(pool completion zsh)"
    config.fish  pool completion fish | source
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    if shell == "zsh":
        print("(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }")
    print(script(ctx.find_root().command, {}, "pool", "_POOL_COMPLETE").source())
