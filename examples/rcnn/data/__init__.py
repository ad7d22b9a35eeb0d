"""Reading, checking and scoring labelled images. No TensorFlow."""
