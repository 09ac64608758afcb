# What every recipe shares. The runner takes the classes from `data`, and the number of steps from `stage`.
custom_imports = dict(imports=["mmunkad.register"])
default_scope = "mmdet"
runner_type = "mmdet.StageRunner"

# `path` is your own data, and outranks `voc_coco`. With both None, the built-in set.
data = dict(voc_coco="data", path=None, known=None, hide=None, seed=0)
feature_cache = True  # for a frozen trunk
mosaics = dict(share=0, most=4000, grids=[2, 2, 3], size=448)  # `share` of them for each training image

train_cfg = dict(type="ResumableLoop")
test_cfg = dict(type="TestLoop")
test_evaluator = dict(type="OpenSetMetric", protocol="unkad")
randomness = dict(seed=0)
load_from = None
resume = True
device = None  # CUDA if it is there, and else the CPU

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=100, log_metric_by_epoch=False),
    checkpoint=dict(type="ProgressHook", seconds=30),
    visualization=dict(type="DetVisualizationHook"),
)
custom_hooks = [dict(type="PicturesHook", count=24)]
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=False)
visualizer = dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer")
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict(backend="nccl"))
