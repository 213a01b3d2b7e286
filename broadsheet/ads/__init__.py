"""The ads task without an engine or a network: pages, boxes, ground truth and exports."""
