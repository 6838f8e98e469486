lines:
  west: [140, 0, 140, 320]
  east: [340, 0, 340, 320]
zones:
  bay: [[200, 0], [280, 0], [280, 320], [200, 320]]
directions:
  west: {right: in}
  east: {left: in}
ground:  # x, y, east, north
  - [0, 0, 0, 32]
  - [480, 0, 48, 32]
  - [480, 320, 48, 0]
  - [0, 320, 0, 0]
anchor: feet
