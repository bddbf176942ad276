from c2conv.cli import main

main(prog_name="c2conv")
