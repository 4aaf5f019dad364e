from commonsvd.cli.command import group

app = group()
