namespace alpha {
bool run(int count, int offset);
}
namespace beta {
bool run(int count, int offset);
}

int main() { return alpha::run(64, 1) && beta::run(32, 100) ? 0 : 1; }
