"""wm-train, wm-predict and wm-scale."""
