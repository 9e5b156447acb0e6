"""Print the rows of the named topics, or of all, as Markdown tables."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

topics = [
    module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"
]
if unknown := set(sys.argv[1:]) - set(topics):
    sys.exit(f"There is no topic {unknown.pop()}. The topics are: {', '.join(topics)}.")
for topic in sys.argv[1:] or topics:
    print(f"\n## {topic}\n\n| work | measured | target | met |\n| --- | --- | --- | --- |")
    for work, measured, target, met in import_module(f"{__package__}.{topic}").rows():
        print(
            f"| {work} | {measured} | {target} | {('yes' if met else 'NO') if target else ''} |", flush=True
        )
