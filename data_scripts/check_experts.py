"""Print the experts' errors on unseen avatars, as docs/experts.md gives them: python data_scripts/check_experts.py"""

from minifs.evaluation.experts import by_tone, by_yaw, check_experts, mean_iou

for size in (128, 64):
    errors = check_experts(people=200, each=5, size=size)
    print(f"\n{len(errors)} pictures at {size} px")
    print(by_tone(errors).join(by_yaw(errors).drop(columns="all")).round(3).to_string())
    print("IoU:", mean_iou(errors).round(3).to_dict())
