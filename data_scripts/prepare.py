"""Align the faces of a folder or a public data set, for training. Run it again to resume. See docs/scaling.md.

python data_scripts/prepare.py ROOT OUT --layout vggface2 --size 256 --smallest 250
"""

import argparse

from minifs import UserError
from minifs.data.layouts import LAYOUTS
from minifs.data.prepare import prepare
from minifs.files import say_skipped

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("out")
    parser.add_argument("--layout", default="folder", choices=LAYOUTS)
    parser.add_argument("--size", type=int, default=128, help="of the crops that will be trained on")
    parser.add_argument("--frames", type=int, default=50, help="to take from each video")
    parser.add_argument("--smallest", type=int, default=0, help="skip pictures under this many pixels on a side")
    parser.add_argument("--workers", type=int, help="default: one for each core, or four on a GPU")
    parser.add_argument("--experts", default="builtin", help="builtin or insightface")
    parser.add_argument("--experts-root")
    parser.add_argument("--experts-pack", default="buffalo_l")
    options = vars(parser.parse_args())
    experts = {"name": options.pop("experts"), "root": options.pop("experts_root"), "pack": options.pop("experts_pack")}
    try:
        report = prepare(**options, experts=experts)
    except UserError as error:
        parser.exit(2, f"Error: {error}\n")
    for message in report["skipped"][:20]:
        say_skipped(message)
    for split, counts in report["splits"].items():
        print(f"{split}: {counts['faces']} faces of {counts['people']} people")
    print(f"{report['files']} files listed; {len(report['skipped'])} files or subfolders skipped.")
    print(f"Look at contact-sheet.jpg and report.json in {options['out']}.")
