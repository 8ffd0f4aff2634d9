"""Write the ten-frames-a-video test of FaceForensics++, for `minifs evaluate --pairs OUT/pairs.csv` to score.

python data_scripts/faceforensics_pairs.py ROOT OUT --model RUN      # a one-shot model of yours
python data_scripts/faceforensics_pairs.py ROOT OUT --method FaceShifter   # the set's own swaps
"""

import argparse

from minifs import UserError
from minifs.evaluation.faceforensics import write_protocol
from minifs.experts import Experts
from minifs.methods import load_swapper

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("root")
parser.add_argument("out")
parser.add_argument("--model", help="a run folder, shipped weights, or module:name")
parser.add_argument("--restorer")
parser.add_argument("--method", default="Deepfakes", help="the folder of manipulated_sequences that names the pairs")
parser.add_argument("--experts", default="builtin", help="builtin or insightface")
parser.add_argument("--experts-root")
parser.add_argument("--experts-pack", default="buffalo_l")
parser.add_argument("--vgg", help="a VGG-19 file, or 'download'")
parser.add_argument("--overwrite", action="store_true", help="replace files that minifs did not write")
options = parser.parse_args()
try:
    vgg = options.vgg == "download" or options.vgg
    experts = Experts(options.experts, options.experts_root, options.experts_pack, vgg=vgg)
    swapper = load_swapper(options.model, experts, options.restorer) if options.model else None
    print(
        write_protocol(options.root, options.out, swapper, options.method, experts=experts, overwrite=options.overwrite)
    )
except UserError as error:
    parser.exit(2, f"Error: {error}\n")
