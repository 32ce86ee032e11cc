void advance();
void smooth();
