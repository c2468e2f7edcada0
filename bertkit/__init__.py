"""BERT on TensorFlow and Keras 3. Importing this package does not import TensorFlow."""

import os

__version__ = "0.1.0"

# The scripts are modules of this package: `bertkit.run_classifier`. A wheel has them in scripts/.
# A checkout has them in its root, along with modeling/ and data/.
_scripts = os.path.join(__path__[0], "scripts")
__path__.append(_scripts if os.path.isdir(_scripts) else os.path.dirname(__path__[0]))
