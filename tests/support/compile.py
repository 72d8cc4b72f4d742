import subprocess

from tests.support.needs import need_program


def compile_c(source, directory, *flags):
    """Build one C file into `directory` and return the program's path."""
    need_program("cc")
    program = directory / source.stem
    subprocess.run(["cc", "-D_GNU_SOURCE", "-pthread", "-o", program, source, *flags], check=True)
    return program
