"""What the studies' metrics are called in figures, tables and the ledger's sentences."""

NAMES = {
    "gaze_error_truth_deg": ("gaze error", "°"),
    "pose_error_deg": ("pose error", "°"),
    "expression_distance": ("expression error", ""),
    "shape_distance_mm": ("shape error", " mm"),
    "identity_to_source": ("similarity to the source", ""),
    "ssim_to_target": ("SSIM to the target", ""),
    "fid_builtin": ("FID", ""),
    "true_swap_psnr_db": ("PSNR against the true swap", " dB"),
    "mouth_psnr_db": ("PSNR of the mouth", " dB"),
    "degraded_gain_db": ("gain over bicubic enlargement", " dB"),
    "smoothed_over_raw_jitter": ("share of the jitter that is left", ""),
    "entropy_change_bits": ("change in entropy", " bits"),
    "identity_retrieval": ("share of sources retrieved", ""),
    "emotion_disagreement": ("share of frames read as another emotion", ""),
    "gaze_detector_auc": ("AUC of detection by gaze", ""),
    "gaze_error_deg": ("gaze error from the target", "°"),
    "eye_landmark_percent": ("error of the pupils", "%"),
    "gaze_error_teacher_deg": ("gaze error by the loss network", "°"),
    "eye_in_head_error_deg": ("error of the eyes' turn in the head", "°"),
    "identity_to_target": ("similarity to the target", ""),
    "nearer_source": ("share nearer the source than the target", ""),
    "true_swap_ssim": ("SSIM to the true swap", ""),
    "eyes_psnr_db": ("PSNR of the eyes", " dB"),
    "jitter_percent": ("jitter of the landmarks", "%"),
    "face_found": ("share of faces found", ""),
    "emotion_mse": ("MSE of the emotions' numbers", ""),
}


def label(metric: str) -> str:
    """The metric in words, with its unit, such as "gaze error (°)". One that has no words keeps its name."""
    words, unit = NAMES.get(metric, (metric, ""))
    return f"{words} ({unit.strip()})" if unit else words
