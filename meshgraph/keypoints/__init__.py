"""2D keypoints: their maps, grouping, tracking, filters in time and layouts."""
