from melmill.cli import main

main(prog_name="melmill")
