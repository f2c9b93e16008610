"""The noiseless simulator for wide circuits with little entanglement."""

from qanom.backends.statevector import StatevectorBackend


class MPSBackend(StatevectorBackend):
    """Draws shots from matrix product states, in time linear in the qubits.

    L layers of gates between neighbours on a line have the bond 2^L. The default backend turns to
    this by itself where it is the better choice.

    Args:
        max_bond: A circuit that needs a larger bond is refused before any work.
        max_discarded: Above 0, such a circuit is cut to that bond instead, as long as no state
            loses more than this weight. Each segment records what was lost.

    Example:
        >>> from qanom import IQPFeatureMap, QuantumKernel
        >>> line = IQPFeatureMap(entanglement="line")
        >>> QuantumKernel(line, "inversion", MPSBackend())([0.3] * 100, [0.3] * 100)
        1.0
    """

    name = "mps"
    always_mps = True
