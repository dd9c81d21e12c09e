from ugac.cli import app

app(prog_name="ugac")
