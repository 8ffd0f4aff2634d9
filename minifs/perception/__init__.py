"""Ask people what they see: the gaze paper's two perception studies, and AmazingFT's opinion scores.

`stimuli.make_survey` writes a survey, its page or `widget.Rater` collects answers, and `analyse` reports them.
"""

from minifs.perception.design import read_codebook
from minifs.perception.report import analyse, read_ratings, read_survey

__all__ = ["analyse", "read_codebook", "read_ratings", "read_survey"]
