"""The weight of every training stage, in one table.

A weight is the stage's measured fraction of the running time. It sets how far the stage advances
the progress bar and, under `Trainer.train(seconds=...)`, its part of the time limit. Without a time
limit, no weight affects the trained model.
"""

# Every kind of training starts with this stage.
READ_IMAGES = 0.04

# Detection model: READ_IMAGES + two rounds + three inference passes = 1.
DETECTOR_VALIDATION_ROUND = 0.35
DETECTOR_FINAL_ROUND = 0.58
DETECTOR_INFERENCE_PASS = 0.01

# Suggestion model: READ_IMAGES + one round = 1.
SUGGESTION_ROUND = 0.96

# The fraction of a detector's round for the proposal generator. The ROI classifier gets the rest.
PROPOSAL_GENERATOR_FRACTION = 0.2

# Fractions of the ROI classifier's weight with the default method. The first three sum to 1.
ROI_SAMPLING_FRACTION = 0.22
PREFILTER_FRACTION = 0.1
BOX_HEAD_FRACTION = 0.68
RESCORER_FRACTION = 0.52  # A rescorer takes this from BOX_HEAD_FRACTION.

# The fraction of the ROI classifier's weight for the class tree's codebook, in the first round.
TREE_CODEBOOK_FRACTION = 0.5

# Classification model: READ_IMAGES + codebook + features + two rounds = 1.
CROP_CODEBOOK = 0.1
CROP_FEATURES = 0.2
CLASSIFIER_ROUND = 0.33

# Fractions of a classifier's round with the default method. They sum to 1.
ENSEMBLE_MLP_FRACTION = 0.45
ENSEMBLE_CNN_FRACTION = 0.55
