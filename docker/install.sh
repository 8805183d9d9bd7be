#!/bin/sh
# install.sh FOLDER REQUIREMENT...: makes the virtual environment of an image. Run it from the project's root.
set -eu
folder=$1
shift
python -m venv --without-pip "$folder"
python -m pip --python "$folder/bin/python" install --no-cache-dir --no-compile --constraint constraints.txt "$@"
cd "$folder"/lib/python*/site-packages
find numba pandas pyarrow scipy sklearn matplotlib -type d -name tests -prune -exec rm -r {} +
rm -rf pyarrow/include pyarrow/src plotly/labextension
# The image's user cannot write byte code, and would compile every module at every start.
# A few libraries ship files for other versions of Python, which need not compile.
"$folder/bin/python" -m compileall -qq . || true
"$folder/bin/python" -B -c "import matplotlib.figure, numba, pandas, pyarrow.parquet, sklearn.manifold"  # nothing needed is gone
