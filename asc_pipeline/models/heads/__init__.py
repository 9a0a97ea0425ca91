"""The heads, which turn deep features into class probabilities and flags.

Each head has two modules. `projection`, `svm`, `detector` and `rejection` hold its fitted
parameters and its arithmetic, and import only NumPy. The matching `*_estimator` module holds the
scikit-learn estimator that fits those parameters.
"""
