"""The four papers' hypotheses, results tables and headline figures. Each comparison stands in one claim only."""

from typing import NamedTuple

from minifs.claims.checks import Comparison, Finding, from_counts, higher, lower, untestable
from minifs.claims.results import GAZE
from minifs.perception.analysis import PAPER_EYES, PAPER_JUDGED_FAKE


class Claim(NamedTuple):
    id: str
    lesson: int
    claim: str
    reported: str
    check: Comparison | Finding
    found: bool | None = True  # whether the paper found it so. None: the paper does not say


NO_VIEWERS = untestable("It needs viewers, and we have none.", "minifs survey EXPORT --codebook FILE --out DIR")
NO_RIVALS = untestable("It needs the paper's data and its rivals' models.", "minifs evaluate --pairs CSV")
AGAINST_REAL = [(name, "real") for name in ("dfl", "em", "gaze")]
RETRIEVAL, PSNR, SSIM, FID = "identity_retrieval", "true_swap_psnr_db", "ssim_to_target", "fid_builtin"
POSE, EXPRESSION, SHAPE, ENTROPY = "pose_error_deg", "expression_distance", "shape_distance_mm", "entropy_change_bits"

CLAIMS: dict[str, list[Claim]] = {
    "Gaze paper": [
        Claim("gaze-uncanny", 11, "H1, Table 1, Fig. 2: swaps are more uncanny than real faces",
              "4.82 against 2.22, p < 0.0002", NO_VIEWERS),
        Claim("gaze-loss", 5, "H2.1, Fig. 6: the gaze loss lowers the gaze error", "by 21.2%, from 5.98° to 4.71°",
              lower("gaze", GAZE, "gaze", "dfl")),
        Claim("gaze-em", 5, "H2.1: DeepFaceLab's eye and mouth loss lowers the gaze error", "by 18.9%",
              lower("gaze", GAZE, "em", "dfl")),
        Claim("gaze-both", 5, "H2.1: both losses together lower the gaze error", "by 21.1%",
              lower("gaze", GAZE, "em-gaze", "dfl")),
        Claim("gaze-finetune", 5, "H2.1: the gaze loss also works when added after pretraining", "5.98° to 4.85°",
              lower("gaze", GAZE, "gaze-finetune", "dfl")),
        Claim("gaze-beats-em", 5, "H2.2: the gaze loss beats the pixel loss", "not supported: 4.71° against 4.85°",
              lower("gaze", GAZE, "gaze", "em"), False),
        Claim("gaze-both-beat-em", 5, "Both losses together beat the pixel loss",
              "not supported: t(44) = 1.603, p = 0.116", lower("gaze", GAZE, "em-gaze", "em"), False),
        Claim("gaze-mouth-pays", 5, "The mouth pays for the gaze loss", "viewers name the mouth 13 points more often",
              lower("gaze", "mouth_psnr_db", "gaze", "dfl")),
        Claim("gaze-mouth-gains", 5, "The mouth gains from the eye and mouth loss",
              "viewers name the mouth 9.72 points less often", higher("gaze", "mouth_psnr_db", "em", "dfl")),
        Claim("gaze-detection", 5, "Better gaze weakens detection by gaze",
              "§1.2 expects a narrower gap between real and fake; not measured",
              lower("gaze", "gaze_detector_auc", "gaze", "dfl"), None),
        Claim("gaze-spotted", 11, "H3.1, Fig. 7: viewers spot fewer swaps with a loss on the eyes",
              "not supported: 70.67% to 70.67% (gaze) and 66.83% (em)", NO_VIEWERS, False),
        Claim("gaze-judged-fake", 11, "Fig. 7: every swap is judged fake more often than real clips",
              "66.83%-70.67% against 20.19%, p < 0.001", from_counts(PAPER_JUDGED_FAKE, AGAINST_REAL, 0.001)),
        Claim("gaze-eyes-differ", 11, "Table 2: how often the eyes are named differs between conditions",
              "H = 16.27, p < 0.001", from_counts(PAPER_EYES, [("all", "all")], 0.001)),
        Claim("gaze-eyes-named", 11, "Table 2: each swap differs from real clips in naming the eyes", "p < 0.001",
              from_counts(PAPER_EYES, AGAINST_REAL, 0.001)),
        Claim("gaze-eyes-clue", 11, "H3.2: a loss on the eyes makes them less of a clue",
              "71.23% to 62.94% (gaze, p = 0.13) and 67.41% (em, p = 0.48)", NO_VIEWERS, False),
        Claim("gaze-all-uncanny", 11, "Table 3: every swap is more uncanny than real clips", "3.85-4.08 against 2.41",
              NO_VIEWERS),
        Claim("gaze-less-uncanny", 11, "H3.3, Table 3: a loss on the eyes makes swaps less uncanny",
              "not supported: 4.08 to 4.02 (gaze) and 3.85 (em)", NO_VIEWERS, False),
    ],
    "GHOST": [
        Claim("ghost-unet", 7, "Table 1, Fig. 6: the U-Net is the best attribute encoder", "best on three metrics",
              higher("ghost", PSNR, "unet", "linknet", "resnet")),
        Claim("ghost-linknet", 7, "LinkNet carries identity better than the U-Net", "in its prose",
              higher("ghost", RETRIEVAL, "linknet", "unet")),
        Claim("ghost-resnet", 7, "The ResNet encoder keeps more of the target than the U-Net", "in its prose",
              higher("ghost", SSIM, "resnet", "unet")),
        Claim("ghost-two-blocks", 7, "Table 2, Fig. 7: two AAD blocks are best", "best on three metrics",
              higher("ghost", PSNR, "unet", "1-block", "3-blocks")),
        Claim("ghost-more-blocks", 7, "More AAD blocks carry identity better",
              "in the prose of §V-B3; §V-B2 says the reverse", higher("ghost", RETRIEVAL, "3-blocks", "1-block"), None),
        Claim("ghost-distillation", 7, "Distillation helps the one-block model",
              "not claimed: the paper says only that it was applied",
              higher("ghost", PSNR, "1-block-distilled", "1-block"), None),
        Claim("ghost-eye-loss", 7, "Table 6, Fig. 8: the eye loss improves gaze (here, against the true gaze)",
              "by 45%, in the eyes' landmarks", lower("ghost", GAZE, "eye-heatmaps", "no-eye-loss")),
        Claim("ghost-eye-identity", 7, "Table 6: the eye loss improves identity retrieval", "by 2%",
              higher("ghost", RETRIEVAL, "eye-heatmaps", "no-eye-loss")),
        Claim("ghost-heatmaps", 7, "Heatmaps are the best of four eye losses", "in its prose",
              lower("ghost", GAZE, "eye-heatmaps", "eye-gaze", "eye-pixels", "eye-critic")),
        Claim("ghost-blending", 7, "Table 7, Fig. 9: adaptive blending carries the source's shape better",
              "an improvement, in its prose", lower("pipeline", SHAPE, "adaptive", "static")),
        Claim("ghost-smoothing", 7, "Smoothing steadies the crop", "in its prose",
              lower("pipeline", "smoothed_over_raw_jitter", "smoothing", 1)),
        Claim("ghost-restorer", 7, "Fig. 5: the restorer recovers detail", "in pictures",
              higher("pipeline", "degraded_gain_db", "restored", 0)),
        Claim("ghost-small-source", 7, "Fig. 10: a small source weakens the identity", "in pictures",
              lower("pipeline", "identity_to_source", "source-9x", "adaptive", "source-3x")),
        Claim("ghost-rivals", 7, "Table 3, Table 4: it leads other methods on FaceForensics++",
              "retrieval 90.61 (1.5% better), eyes 2.02 (1% better), shape 0.64 (best in §VI, second in the abstract)",
              NO_RIVALS),
        Claim("ghost-speed", 7, "Table 5: speed at 1080p", "12 frames/s on a V100",
              untestable("It needs a V100.", "python benchmarks/run.py")),
        Claim("ghost-dropped", 7, "Averaged recognisers, AdaConv, attention and three identity losses add nothing",
              "in its prose", untestable("The paper dropped these variants, and they are not built.")),
    ],
    "Forensics paper": [
        Claim("forensics-swap-entropy", 10, "Table 2, Fig. 3: an altered face has lower entropy", "in three frames",
              lower("forensics", ENTROPY, ["liae", "ghost", "amazingft"], 0)),
        Claim("forensics-reenactment-entropy", 10,
              "Table 2, on its own kind of fake: a re-enacted face has lower entropy", "in three frames",
              lower("forensics", ENTROPY, "reenactment", 0)),
        Claim("forensics-emotions", 10, "Table 1, Fig. 4: a re-enactment is read as other emotions",
              "a clear MSE; no control",
              untestable("Our re-enactments are made to show other emotions, so it is true of them by construction.",
                         "minifs detect FILE --original FILE")),
    ],
    "AmazingFT": [
        Claim("amazingft-rivals", 9, "Table 1: it leads five other methods on five metrics",
              "SSIM 0.84, FID 28.45, pose 2.95, expression 25.44, shape 40.32", NO_RIVALS),
        Claim("amazingft-detail", 9, "Fig. 4, Fig. 5: it keeps detail and handles occlusion better than other methods",
              "in its abstract and in pictures", NO_RIVALS),
        Claim("amazingft-viewers", 11, "Table 2: viewers rate it highest", "4.06 to 4.33 of 5", NO_VIEWERS),
        Claim("amazingft-gan-fid", 9, "Table 3: the GAN lowers FID", "30.63 to 28.45",
              lower("amazingft", FID, "full", "no-gan")),
        Claim("amazingft-gan-ssim", 9, "Table 3: the GAN raises SSIM", "0.81 to 0.84",
              higher("amazingft", SSIM, "full", "no-gan")),
        Claim("amazingft-gan-expression", 9, "Table 3: the GAN lowers the expression error (here, from the target)",
              "26.42 to 25.44", lower("amazingft", EXPRESSION, "full", "no-gan")),
        Claim("amazingft-transformer-fid", 9, "Table 3: the transformer lowers FID", "31.22 to 28.45",
              lower("amazingft", FID, "full", "no-transformer")),
        Claim("amazingft-transformer-ssim", 9, "Table 3: the transformer raises SSIM", "0.80 to 0.84",
              higher("amazingft", SSIM, "full", "no-transformer")),
        Claim("amazingft-transformer-expression", 9,
              "Table 3: the transformer lowers the expression error (here, from the target)", "27.33 to 25.44",
              lower("amazingft", EXPRESSION, "full", "no-transformer")),
        Claim("amazingft-pose", 9, "Table 3: the GAN and the transformer each lower the pose error",
              "2.98 and 3.01 to 2.95", lower("amazingft", POSE, "full", "no-gan", "no-transformer")),
        Claim("amazingft-shape", 9, "Table 3: each lowers the shape error (here, from the source)",
              "42.57 and 41.39 to 40.32", lower("amazingft", SHAPE, "full", "no-gan", "no-transformer")),
        Claim("amazingft-scales-ssim", 9, "Table 4: several scales raise SSIM over one", "0.83 to 0.84",
              higher("amazingft", SSIM, "full", "1-scale")),
        Claim("amazingft-scales-fid", 9, "Table 4: several scales lower FID", "29.14 to 28.45",
              lower("amazingft", FID, "full", "1-scale")),
        Claim("amazingft-four-ssim", 9, "Table 5: four scales give the best SSIM (here, against two and six)",
              "0.84 against 0.78-0.82", higher("amazingft", SSIM, "full", "2-scales", "6-scales")),
        Claim("amazingft-four-pose", 9, "Table 5: four scales give the least pose error (here, against two and six)",
              "2.95 against 3.58-6.29", lower("amazingft", POSE, "full", "2-scales", "6-scales")),
    ],
    "Our own questions": [
        Claim("ours-eq-4", 7, "GHOST's Eq. 4, other pictures of one person, beats Eq. 1", "not tested",
              higher("ghost", PSNR, "unet", "eq-1"), None),
        Claim("ours-blur", 10, "The fall in entropy is more than blur gives", "not tested",
              lower("forensics", ENTROPY, "ghost", "blurred"), None),
        Claim("ours-emotions", 10, "A swap changes the emotions read, beyond what compression does", "not tested",
              higher("forensics", "emotion_disagreement", "ghost", "compressed"), None),
    ],
}  # fmt: skip
