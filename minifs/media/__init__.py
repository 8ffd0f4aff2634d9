"""Read and write pictures and video, and mark outputs as synthetic. Images are uint8 (H, W, 3) RGB."""

# IPTC's term for a real recording that a trained model has altered.
SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/compositeWithTrainedAlgorithmicMedia"
COMMENT = f"Synthetic media, made with minifs. {SOURCE_TYPE}"  # a video's tag
