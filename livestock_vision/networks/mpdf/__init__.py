"""MPDF-DetSeg, a one-stage instance segmentation network based on YOLO11-seg."""
