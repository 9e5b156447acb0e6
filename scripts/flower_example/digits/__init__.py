"""A Flower app: softmax regression on the handwritten digits that come with scikit-learn."""
